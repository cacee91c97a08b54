"""The programs that measure the figures in the manual. The Makefile's `bench` targets run them."""
