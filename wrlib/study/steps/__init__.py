"""The steps that several experiment notebooks share."""
