/* One process of a simulated network (a relay, a sender or a receiver), and the faults to inject.
 */
#pragma once

#include "endpoint/durable_sender.h"
#include "session/filter_session.h"
#include "session/relay_session.h"
#include "support/sim_connection.h"
#include "support/sim_connector.h"
#include "support/sim_sink.h"
#include "support/sim_udp.h"

constexpr size_t MAX_HOST_SEGMENTS = 4;

struct host {
	struct sim_network *network;
	size_t index;
	enum link_role role;
	struct engine_context engine; /* the name of its node ends in `index` */
	struct sim_process process;
	struct sim_connector connector;
	struct log log;
	bool is_alive;
	bool is_stopping; /* it has received SIGTERM */
	unsigned partition;
	struct principal *principal; /* as which the hosts that it dials know it; or nullptr */

	/* Of a relay. */
	struct relay_session relay;
	struct discovery discovery;
	int64_t wall_clock_error_ns;
	uint64_t blocked_host_mask;      /* a firewall: bit N refuses the host with index N */
	uint64_t tolerated_charge_bytes; /* for the test: an excess that shared buffers explain */
	size_t finished_pipe_count;      /* at the test's last check */

	/* Of a sender or a receiver. The first six are read when its transport is created. */
	const char *subscription; /* a pattern; in a sender that of connect:, or nullptr */
	uint64_t resume_timeout_ns;
	uint32_t forwarding_checksum;  /* nonzero if it has a listen: or connect: operand */
	bool has_reverse_sources;      /* a receiver with listen: */
	uint32_t pipe_count;           /* that a sender announces, or 0 */
	bool is_persistent;            /* --keep; the default of a receiver */
	struct filter_session session; /* starts when the host dials, is dialed or joins a group */
	int exit_status;               /* STATUS_NONE while it runs, and after SIGKILL */

	struct port source_port;
	struct durable_sender durable_sender;
	size_t open_source_count;
	bool has_more_sources;
	struct sim_batch *batch; /* or nullptr */

	struct subscription_set subscriptions;
	struct delivery_set deliveries;
	struct sim_sink_config sink_config;
	LIST_HEAD(, host_sink) sinks;
	struct host *predecessor, *successor; /* see host_restart_receiver() */
	struct manifest_subscriber shipped_subscriber;
	size_t manifest_result_count;
	struct manifest_summary last_manifest_summary;

	struct task task; /* the owner of `session` or `relay` */

	/* Private. */
	struct dht_port dht;
	struct host **peers; /* that it has dialed */
	size_t peer_count;
	struct sim_udp_socket *sockets[MAX_HOST_SEGMENTS]; /* by segment; nullptr if not joined */
};

/* As --node. It copies `name`. */
void host_set_name(struct host *host, const char *name);

/* Has each host that it dials from now on authenticate it under its node name, with `rights`. */
void host_set_rights(struct host *host, const char *rights);

/* As -c at `from`, and -l at `to`. */
void host_dial_peer(struct host *from, struct host *to);

void host_join_group(struct host *host, unsigned segment);

/* Ends it at once: as SIGKILL does or, with DISCONNECT_BLACKHOLE, as a power failure does. */
void host_kill(struct host *host, enum disconnect_mode disconnect_mode);

/* Sends it SIGTERM. */
void host_stop(struct host *host);

/* Restarts a relay that has ended, with the same peers and groups. */
void host_restart(struct host *host, bool should_keep_id);

/* Returns a new receiver with the listening address and the disk of `host`, which has ended. */
struct host *host_restart_receiver(struct host *host);

/* Breaks each of its connections after up to `max_delay_bytes` more bytes; at once if that is 0. */
void host_disconnect_all(struct host *host, enum disconnect_mode disconnect_mode,
			 size_t max_delay_bytes);

/* Nothing passes between hosts in different partitions. */
void host_set_partition(struct host *host, unsigned partition);

/* Counts the links that are up. */
size_t host_count_links(const struct host *host);

/* Returns the port of its latest link. */
struct port *host_get_link_port(const struct host *host);

/* Returns the bytes sent and received on all connections that it has had. */
uint64_t host_get_traffic_bytes(const struct host *host);
