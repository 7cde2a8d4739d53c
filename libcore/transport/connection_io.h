/*
 * The I/O side of a connection: moves its bytes through descriptors, with TLS if it is keyed and
 * two-way.
 */
#pragma once

#include "os/child.h"
#include "session/connector.h"
#include "transport/transport_context.h"

/* The open connections of a connector. The owner sets the first three fields; the rest is zero. */
struct connection_io_set {
	struct connector connector;
	struct transport_context *context;
	const struct key *key; /* or nullptr */
	LIST_HEAD(, connection_io) list;
	struct tls_context *tls; /* created on first use, so that one-way links do not pay for it */
	struct thread_pool *fsync_pool; /* likewise; for saved streams */
};

struct handover_hook {
	/* Called when the peer's preface has arrived. Returns whether it has passed the fds on. */
	bool (*try_take_over)(struct handover_hook *hook, struct connection *connection,
			      int input_fd, int output_fd);
};

enum channel_kind {
	CHANNEL_SOCKET,    /* one descriptor for both directions */
	CHANNEL_INHERITED, /* descriptors that other processes share */
	CHANNEL_COMMAND,   /* two pipes to a child */
};

struct connection_io_config {
	enum channel_kind kind;
	int input_fd; /* -1 for CONNECTION_WRITE_ONLY */
	int output_fd;
	enum connection_mode mode;
	struct id resume_id;
	bool is_subflow;
	struct child *command;               /* of CHANNEL_COMMAND */
	struct handover_hook *handover_hook; /* or nullptr */
	/* Of a connection that another process began: its tag, and the bytes that it had read. */
	uint32_t tag;
	const struct slice *received_data;
	int successor_fd; /* only with `received_data`: closed with the connection, unless -1 */
};

/*
 * Takes over the descriptors, and returns a connection that the caller owns. They are closed after
 * the owner has detached.
 */
struct connection *connection_io_open(struct connection_io_set *set,
				      const struct connection_io_config *config);

/* Fails each connection whose peer has selected a key that is now revoked. */
void connection_io_set_fail_revoked(struct connection_io_set *set);

/* Closes the remaining connections without flushing them. */
void connection_io_set_clear(struct connection_io_set *set);
