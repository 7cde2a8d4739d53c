/* The services that the connections and groups of a program share. */
#pragma once

#include "net/address_lookup.h"
#include "net/authorized_keys.h"
#include "session/engine_context.h"

struct transport_context {
	struct engine_context *engine;
	struct child_spawner *spawner;
	struct cleanup_process *cleanup_process;
	struct splice_cache *splice_cache;
	struct thread_pool *resolver_pool;
	struct address_prefetch listen_prefetch; /* for listeners that open after start-up */
	struct pcap_writer *pcap_writer;         /* nullptr without --trace */
	struct authorized_keys *authorized_keys; /* for accepted connections; or nullptr */
};
