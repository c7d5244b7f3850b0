# The clips show only the mouth.
locator: null
