"""The evidence that ranking weighs. Arrays in, arrays out."""
