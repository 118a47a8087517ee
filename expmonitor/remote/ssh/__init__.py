"""SSH logins through OpenSSH or paramiko, and read-only SFTP over them."""
