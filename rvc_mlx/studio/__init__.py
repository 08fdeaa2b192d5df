"""A local web server and its page. All work is done by the layers below; this one only carries it."""
