"""How deliveries get in: the webhook, the durable inbox, and catching up on those that were missed."""
