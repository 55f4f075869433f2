"""The steps that every format's rows pass through."""
