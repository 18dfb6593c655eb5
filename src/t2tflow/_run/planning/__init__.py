"""From `Params` to a frozen `Plan`, without starting anything."""
