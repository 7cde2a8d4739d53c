/*
 * The pipes of a simulated network. Each connects a sim_source to the sim_sinks of its receivers,
 * and asserts that the results and exit statuses of the shipped code agree with what was stored.
 */
#pragma once

#include "support/sim_network.h"
#include "support/sim_source.h"

constexpr size_t MAX_TEST_CHUNK_SIZE = 20000; /* of a read or a message */

/* What happened to a transfer at one host. */
struct sim_outcome {
	/* From the responses that reached the sender. */
	bool has_joined;
	bool has_joined_before_start;
	bool is_confirmed;
	bool has_failed;

	/* From the host's sinks. The indexes are of messages in the payload. */
	unsigned start_count, completion_count, failure_count;
	bool is_partial;              /* a sink got messages, and did not complete */
	bool has_kept_data;           /* a sink completed a pipe of which it had a prefix */
	uint64_t first_message_index; /* of the last start, counting those in a leading gap */
	uint64_t next_message_index;
	bool *has_message;      /* by index, for a live pipe; or nullptr */
	struct id pipe_uuid;    /* of the last pipe that it accepted */
	uint64_t durable_index; /* all before it are durable, here or at a predecessor */
};

struct sim_transfer_config {
	const char *name;
	uint64_t unit_count; /* bytes, or messages */
	uint64_t read_interval_ns;
	uint64_t kept_size;
	size_t read_size; /* 0 means one message, or MAX_TEST_CHUNK_SIZE bytes */
	uint32_t expected_count;
	enum pipe_kind kind;
	uint8_t compression_level;
	bool is_best_effort;
	bool has_holes;
	bool is_rewindable;   /* a file, of which a late or resumable receiver has kept a part */
	bool has_kept_size;   /* that part has `kept_size` bytes; otherwise a random number */
	bool is_duplex;       /* the receiver echoes the data */
	bool accepts_replies; /* each receiver sends a short reply */
	bool should_fail;     /* after its data, in place of end of file */
	bool is_last;         /* the sender exits afterwards; otherwise only a signal ends it */
	struct id destination_id;
	struct sim_transfer *request;       /* of a reply */
	struct manifest_reference manifest; /* all zeroes if the pipe is not listed */
};

struct sim_transfer {
	struct sim_transfer_config config;
	struct host *sender;
	struct sim_source source;
	bool is_done;
	bool has_succeeded;
	uint32_t confirmed_count, reply_count;
	uint64_t echoed_bytes;

	/* Private. */
	uint8_t attribute_storage[ATTRIBUTE_LIST_MAX_SIZE];
	char *reply_name; /* once a receiver has replied */
	struct task echo_task;
	struct pipe *echo_pipe;
	bool is_echo_interrupted;
	struct sim_outcome *outcomes; /* by host index */
	size_t outcome_count;
};

/* An entry of `host->sinks`. */
struct host_sink {
	LIST_ENTRY(host_sink) entry;
	struct sim_sink sim;
	struct host *host;
	struct sim_transfer *transfer;
	struct id origin_id;        /* as the pipe names it */
	struct sim_transfer *reply; /* or nullptr */
};

struct sim_transfer_set {
	struct sim_network network;
	struct sim_transfer **items;
	size_t count;
	size_t pending_count; /* transfers that are not done, or not yet started by their batch */
};

void sim_transfer_set_init(struct sim_transfer_set *transfers, struct random *random);

/* Checks each result against the final state of the sinks, and frees everything. */
void sim_transfer_set_check_and_clear(struct sim_transfer_set *transfers);

/* Runs the network until all transfers are done, and fails the test after `timeout_ns`. */
void sim_transfer_set_wait_all(struct sim_transfer_set *transfers, uint64_t timeout_ns);

struct sim_transfer_set *sim_transfer_set_from_host(const struct host *host);

/* `sender` must have dialed a peer or joined a group. The set owns the result. */
struct sim_transfer *sim_transfer_start(struct host *sender, struct sim_transfer_config config);

/* The same, from a new sender that dials `relay`. */
struct sim_transfer *sim_transfer_start_via_relay(struct host *relay,
						  struct sim_transfer_config config);

/* Aborts the duplex pipes that `sender` has opened, as the reset of their sockets does. */
void sim_transfer_abort_connections(struct host *sender, const char *reason);

/* The pointer is valid until the next call. */
struct sim_outcome *sim_transfer_get_outcome(struct sim_transfer *transfer,
					     const struct host *host);
