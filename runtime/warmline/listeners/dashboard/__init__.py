"""The dashboard: its files, and how a browser signs in. All that it shows comes from `/rpc`."""
