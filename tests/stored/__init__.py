"""Homes as each store format wrote them. Every later version must open them whole; never write one again."""
