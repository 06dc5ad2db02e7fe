"""Logins to servers that ask for OAuth. Authlib and aiohttp load only once a server has asked."""
