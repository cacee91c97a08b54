"""The store, which holds each content once for each user, in the data folder or in S3."""
