"""Vega-Lite specifications. The renderer adds the theme and the models' colours.

Most are about as wide as a phone, so their text is legible there and equal in size side by side.
"""
