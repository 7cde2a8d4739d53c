/* What `make DHT=no` builds in place of dht.c. */
#include "transport/dht.h"

struct dht_port *dht_open(struct event_loop *, const struct dht_config *, struct error **error)
{
	*error =
		error_create(ERROR_SYSTEM, "this chan-relay was built without a DHT (make DHT=no)");
	return nullptr;
}

void dht_close(struct dht_port *)
{
}
