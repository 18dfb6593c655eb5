"""Synthetic parallel sentences for scripts that are written without spaces.

Each sentence consists of an animal, a place, an adverb and a verb.
"""

import functools
import itertools
import random

PARTS = {
    "English": (
        "the cat,the dog,a rabbit,a panda,the horse,a bird",
        "by the river,on the hill,under the tree,in the garden,near the bridge,at the gate",
        "often,quietly,slowly,happily,sometimes",
        "sleeps,eats,walks,plays,waits",
    ),
    "Chinese": (
        "小猫,狗,兔子,大熊猫,马,小鸟",
        "在河边,在山上,在树下,在花园里,在桥旁,在门口",
        "经常,安静地,慢慢地,高兴地,有时",
        "睡觉,吃东西,散步,玩,等待",
    ),
    "Japanese": (
        "猫は,犬は,うさぎは,パンダは,馬は,鳥は",
        "川のそばで,丘の上で,木の下で,庭で,橋の近くで,門の前で",
        "よく,静かに,ゆっくり,楽しく,時々",
        "眠ります,食べます,歩きます,遊びます,待ちます",
    ),
    "Thai": (
        "แมว,หมา,กระต่าย,แพนด้า,ม้า,นก",
        "ริมแม่น้ำ,บนเขา,ใต้ต้นไม้,ในสวน,แถวสะพาน,ตรงประตู",
        "ชอบ,แอบ,ค่อยๆ,มัก,เคย",
        "นอน,กิน,เดิน,เล่น,รอ",
    ),
    "bases": (
        "ACG,TTA,GGC,CAT,AGT,TCC",
        "GATT,CCGA,TGCA,AATC,GTGT,CTAG",
        "AA,CG,GT,TC,GA",
        "ACCT,TGGA,CATG,GGTA,TTAC",
    ),
}


@functools.cache
def sentences(language):
    """Return 900 sentences, in the same order for every language."""
    gap, stop = {"English": (" ", "."), "Thai": ("", ""), "bases": ("", "")}.get(
        language, ("", "。")
    )
    parts = itertools.product(*(words.split(",") for words in PARTS[language]))
    texts = [gap.join(words) + stop for words in parts]
    random.Random(0).shuffle(texts)
    return texts
