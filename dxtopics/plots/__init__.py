"""Pictures of a fit. Each function draws on the matplotlib axes that it is given, or on new ones, and returns them."""

__all__: list[str] = []
