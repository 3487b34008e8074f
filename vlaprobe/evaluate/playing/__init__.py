"""From loaded policies to judged episodes: sessions, lanes, and the built-in world behind them."""
