"""S3: a store that machines share, and users' own objects."""
