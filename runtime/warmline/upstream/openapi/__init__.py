"""An HTTP service's operations as tools, by its OpenAPI document."""
