/* A simulated TCP stream: the I/O side of two connections, with a rate, a delay and faults. */
#pragma once

#include "link/connection.h"
#include "support/random.h"
#include "support/sim_process.h"

enum disconnect_mode {
	DISCONNECT_RESET,           /* both ends see end of file */
	DISCONNECT_RESET_WITH_LOSS, /* the same, and the bytes in flight are lost */
	DISCONNECT_BLACKHOLE,       /* neither end is notified */
};

struct sim_connection_config {
	struct connection_config ends[2];
	struct sim_process *processes[2]; /* that run the ends; nullptr for the main scheduler */
	uint64_t delay_ns;
	uint64_t rate;         /* bytes per second in each direction; 0 for no limit */
	uint64_t window_bytes; /* the flow control limit on unread bytes; 0 for no limit */
	uint64_t disconnect_after_bytes; /* of both directions together; or NEVER */
	enum disconnect_mode disconnect_mode;
	double full_write_probability; /* otherwise a write is short, by a random amount */
	double corruption_probability; /* that one byte of a write is changed */
};

struct sim_connection_end {
	struct connection *connection; /* nullptr once its I/O side has detached */
	uint64_t received_bytes;

	/* Private. */
	struct sim_connection *sim;
	struct task task;
	STAILQ_HEAD(, sim_packet) receive_queue;
	uint64_t unread_bytes;
	uint64_t busy_until_ns;
};

struct sim_connection {
	struct sim_connection_config config;
	struct scheduler *scheduler;
	struct random *random;
	struct sim_connection_end ends[2];
	uint64_t transmitted_bytes;
	uint64_t corrupted_write_count;
	bool is_partitioned;
};

/* The caller becomes the owner of both `ends[].connection`. */
struct sim_connection *sim_connection_create(struct scheduler *scheduler, struct random *random,
					     const struct sim_connection_config *config);

/* Breaks it now, as `config.disconnect_mode` says, unless it is already broken. */
void sim_connection_disconnect(struct sim_connection *sim);

/* While it is partitioned nothing arrives and nothing is lost, as TCP would retransmit. */
void sim_connection_set_partitioned(struct sim_connection *sim, bool is_partitioned);

void sim_connection_destroy(struct sim_connection *sim);
