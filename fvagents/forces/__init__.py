"""Mutation, selection and recombination."""
