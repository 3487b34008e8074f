"""Tells why a vision-language-action policy failed: grounding or control."""
