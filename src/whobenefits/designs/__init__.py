"""Study designs: treatment models, outcome models, and the scores that they yield."""
