"""Model architectures, and the kernel that scores trees."""
