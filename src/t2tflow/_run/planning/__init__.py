"""Turns `Params` into a frozen `Plan` and rejects bad input, without starting any job."""
