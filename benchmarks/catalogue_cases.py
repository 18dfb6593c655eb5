"""A problem and hparams for each of T2T's 92 models, as small as the model allows."""

from typing import NamedTuple


class Case(NamedTuple):
    """A model's field, and the settings with which it trains one step."""

    field: str
    problem: str = ""
    """This is empty for a model that `t2t-trainer` cannot train by itself."""
    hparams_set: str = ""
    hparams: str = ""


_NARROW = "num_hidden_layers=1,hidden_size=32"
_SMALL = f"{_NARROW},filter_size=32"


def _text(problem: str, hparams_set: str, hparams: str = "") -> Case:
    sizes = "batch_size=64,max_length=32,batch_shuffle_size=1"
    return Case("text", problem, hparams_set, f"{sizes},{hparams}".strip(","))


def _image(problem: str, hparams_set: str, hparams: str = "") -> Case:
    return Case("image", problem, hparams_set, f"batch_size=2,{hparams}".strip(","))


def _video(hparams_set: str, hparams: str = "") -> Case:
    frames = "batch_size=1,video_num_input_frames=2,video_num_target_frames=1"
    return Case("video", "clips", hparams_set, f"{frames},{hparams}".strip(","))


def _autoencoder(hparams_set: str) -> Case:
    return _image("pixels_rev", hparams_set, "num_hidden_layers=2,hidden_size=16")


_RESNET = "use_nchw=False"
_LSTM = _text("pairs", "lstm_seq2seq")
_ATTENTIVE = _text("pairs", "lstm_attention")
_TINY = _text("pairs", "transformer_tiny")
_STACK = _text("pairs", "neural_stack", "controller_layer_sizes=[16]")
_SHUFFLE = _text("pairs", "shuffle_network_baseline", _NARROW)
_VQA = _image("questions", "whole_vqa_self_attention_feature", f"{_NARROW},max_length=32")
_VQA_BASE = _image("questions", "vqa_attention_feature_base", "hidden_size=32,max_length=32")

CASES = {
    "aligned": _text("pairs", "aligned_base", "hidden_size=32"),
    "attention_lm": _text("lines", "attention_lm_small", _SMALL),
    "attention_lm_moe": _text("lines", "attention_lm_moe_tiny", "num_hidden_layers=3"),
    "autoencoder_autoregressive": _autoencoder("autoencoder_autoregressive"),
    "autoencoder_basic": _autoencoder("autoencoder_basic"),
    "autoencoder_basic_discrete": _autoencoder("autoencoder_basic_discrete"),
    "autoencoder_dual_discrete": _text(
        "pairs", "autoencoder_ordered_discrete", "num_hidden_layers=2"
    ),
    "autoencoder_ordered_discrete": _autoencoder("autoencoder_ordered_discrete"),
    "autoencoder_residual": _autoencoder("autoencoder_residual"),
    "autoencoder_residual_discrete": _autoencoder("autoencoder_residual_discrete"),
    "autoencoder_residual_vae": _autoencoder("autoencoder_residual"),
    "autoencoder_stacked": _autoencoder("autoencoder_stacked"),
    "basic_fc_relu": _image("images", "basic_fc_small"),
    "byte_net": _text("pairs", "bytenet_base", f"{_NARROW},num_block_repeat=1"),
    "cycle_gan": _text("pairs", "cycle_gan_small"),
    "diagonal_neural_gpu": _text("pairs", "neural_gpu", _NARROW),
    "distillation": _image("images", "small_distillation"),
    "evolved_transformer": _text(
        "pairs", "evolved_transformer_tiny", "num_hidden_layers=1,learning_rate_schedule=constant"
    ),
    "gene_expression_conv": Case(
        "text", "bases", "gene_expression_conv_base", "batch_size=256,max_length=128"
    ),
    "glow": _image("pixels", "glow_hparams", "depth=1,n_levels=2,init_batch_size=2"),
    "imagetransformer": _image("pixels_rev", "imagetransformer_tiny", "num_decoder_layers=1"),
    "imagetransformer2d": _image("pixels_rev", "imagetransformer2d_tiny", "num_decoder_layers=1"),
    "imagetransformer_moe": _image(
        "pixels_rev", "imagetransformer_moe_tiny", "num_decoder_layers=2"
    ),
    "img2img_transformer": _image(
        "enlargements", "img2img_transformer2d_tiny", "num_decoder_layers=1,num_encoder_layers=1"
    ),
    "img2img_transformer_block_parallel": _image(
        "enlargements", "img2img_transformer2d_tiny", "num_decoder_layers=1,num_encoder_layers=1"
    ),
    "lstm_encoder": _text("labelled", "lstm_seq2seq"),
    "lstm_seq2seq": _LSTM,
    "lstm_seq2seq_attention": _ATTENTIVE,
    "lstm_seq2seq_attention_bidirectional_encoder": _ATTENTIVE,
    "lstm_seq2seq_bidirectional_encoder": _LSTM,
    "nas_seq2_seq": _text("pairs", "nas_seq2seq_base", "encoder_num_cells=1,decoder_num_cells=1"),
    "neural_assistant": _text(
        "facts", "neural_assistant_tiny", "train_triple_num=2,max_triple_length=4"
    ),
    "neural_deque_model": _text("pairs", "neural_deque", "controller_layer_sizes=[16]"),
    "neural_gpu": _text("pairs", "neural_gpu", _NARROW),
    "neural_queue_model": _STACK,
    "neural_stack_model": _STACK,
    "residual_shuffle_exchange": _SHUFFLE,
    "resnet": _image("images", "resnet_cifar_15", _RESNET),
    "revnet": _image("images", "revnet_38_cifar", "num_layers_per_block=[1,1,1]"),
    "shake_shake": _image("images", "shakeshake_small", "num_hidden_layers=8"),
    "shuffle_network": _SHUFFLE,
    "similarity_transformer": _TINY,
    "slice_net": _text("pairs", "slicenet_1tiny", "num_hidden_layers=1"),
    "sliced_gan": _image("pixels_rev", "whole_sliced_gan"),
    "super_lm": _text("lines", "super_lm_base", "hidden_size=32,filter_size=32,num_model_shards=2"),
    "text_cnn": _text("labelled", "text_cnn_base"),
    "transformer": _TINY,
    "transformer_ae": _text("pairs", "transformer_ae_small", _SMALL),
    "transformer_block_parallel": _text("pairs", "transformer_tiny_bs2"),
    "transformer_encoder": _text("labelled", "transformer_tiny"),
    "transformer_memory": Case(
        "text",
        "chunked",
        "transformer_wikitext103_l4k_memory_v0",
        f"{_SMALL},batch_size=64,max_length=16,split_targets_strided_training=False,"
        "split_targets_chunk_length=16,split_targets_max_chunks=1",
    ),
    "transformer_moe": _text("pairs", "transformer_moe_base", _SMALL),
    "transformer_nat": _text("pairs", "transformer_nat_small", _SMALL),
    "transformer_regressor": _text("rated", "transformer_tiny"),
    "transformer_revnet": _text("pairs", "transformer_revnet_base", _SMALL),
    "transformer_scorer": _TINY,
    "transformer_sketch": _image("images", "whole_transformer_sketch", _SMALL),
    "transformer_symshard": _text("pairs", "shallow_symshard", "hidden_size=32"),
    "universal_transformer": _text("pairs", "universal_transformer_tiny"),
    "universal_transformer_encoder": _text("labelled", "universal_transformer_tiny"),
    "vqa_attention_baseline": _VQA_BASE,
    "vqa_combined_self_attention": _VQA,
    "vqa_iterative_combined_self_attention": _VQA,
    "vqa_recurrent_self_attention": _image(
        "questions", "vqa_recurrent_self_attention_small", "max_length=32"
    ),
    "vqa_self_attention": _VQA,
    "vqa_simple_image_self_attention": _image(
        "questions",
        "whole_vqa_attention_feature_base",
        "hidden_size=32,max_length=32,image_hidden_size=8",
    ),
    "xception": _image("images", "xception_tiny"),
    "next_frame_base": Case("video"),
    "next_frame_basic_deterministic": _video("next_frame_tiny"),
    "next_frame_basic_recurrent": _video("next_frame_basic_recurrent"),
    "next_frame_basic_stochastic": _video("next_frame_basic_stochastic"),
    "next_frame_basic_stochastic_discrete": _video("next_frame_basic_stochastic_discrete"),
    "next_frame_emily": _video("next_frame_emily"),
    "next_frame_epva": _video("next_frame_epva"),
    "next_frame_glow": _video("next_frame_glow_hparams", "depth=1,n_levels=2,init_batch_size=2"),
    "next_frame_savp": _video("next_frame_savp"),
    "next_frame_savp_rl": Case("reinforcement learning"),
    "next_frame_sv2p": _video("next_frame_sv2p"),
    "next_frame_sv2p_atari": _video("next_frame_sv2p_atari"),
    "next_frame_sv2p_discrete": _video("next_frame_sv2p_discrete"),
    "next_frame_sv2p_legacy": _video("next_frame_sv2p"),
    "next_frame_sv2p_two_frames": _video("next_frame_sv2p"),
    **dict.fromkeys(
        (
            "dense_bitwise_categorical_policy",
            "feed_forward_categorical_policy",
            "feed_forward_cnn_small_categorical_policy",
            "feed_forward_cnn_small_categorical_policy_new",
            "random_policy",
        ),
        Case("reinforcement learning"),
    ),
    **dict.fromkeys(
        (
            "mtf_bitransformer",
            "mtf_image_transformer",
            "mtf_res_net",
            "mtf_transformer",
            "mtf_unitransformer",
        ),
        Case("Mesh TensorFlow"),
    ),
}
