"""Results for the eye: the page, figures for papers, and replays. Nothing is counted here."""
