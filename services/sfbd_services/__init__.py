"""The processes that train a model, and the clients that steer them."""
