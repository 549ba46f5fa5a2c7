"""Looking at a user's data and writing a recipe that suits it."""
