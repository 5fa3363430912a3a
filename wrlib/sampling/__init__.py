"""Turn pages into the inputs of networks: `patches` of ink, colour `pictures`, and the pairs of `views` to train on."""
