/*
 * What connection management needs from the outside: listening, connecting, running a command, and
 * random bytes. transport/os_connector.h implements it with system calls; the tests simulate it.
 */
#pragma once

#include "base/error.h"
#include "link/connection.h"

enum link_spec_kind {
	LINK_TO_STDOUT,  /* one-way */
	LINK_FROM_STDIN, /* one-way, unless the peer's preface asks for a two-way link */
	LINK_ON_STDIO,
	LINK_CONNECT,
	LINK_LISTEN,
	LINK_VIA,
};

struct link_spec {
	enum link_spec_kind kind;
	const char *text; /* a valid address, or the command of LINK_VIA */
};

enum connection_origin {
	ORIGIN_LISTENER,
	ORIGIN_HANDOVER,
	ORIGIN_STDIN,
	ORIGIN_STDOUT,      /* write-only */
	ORIGIN_STDOUT_FILE, /* write-only, to a file, which needs no heartbeats */
};

/* A connection that this node did not dial. */
struct incoming_connection {
	struct connection *connection;
	enum connection_origin origin;
	const char *label;          /* names the peer in messages */
	struct error *access_error; /* why the peer must be refused; or nullptr */
};

/* Opens connections to one address, or through one command. */
struct dialer {
	const char *label; /* names the peer in messages */
	/*
	 * Starts or continues an attempt, and returns the connection, which the caller owns.
	 * Returns nullptr while the attempt is in progress, and also with `*error` set if it has
	 * failed. ERROR_REFUSED means that the listener belongs to another user.
	 */
	struct connection *(*connect)(struct dialer *dialer, struct id resume_id,
				      struct error **error);
	/* Whether the command waits for terminal input. It is nullptr for an address. */
	bool (*is_prompting)(struct dialer *dialer);
	void (*destroy)(struct dialer *dialer);
	/*
	 * Called once after each attempt that did not bring the link up. Returns whether the
	 * command reported a refused login. It is nullptr for an address.
	 */
	bool (*diagnose_login_failure)(struct dialer *dialer);

	/* Set by the owner: the connection is added to the link `resume_id`, and may not prompt. */
	bool is_for_subflow;
};

/* Of the connection on stdin and stdout, if it resumes the link of another process. */
enum handover_state {
	HANDOVER_NONE,
	HANDOVER_ACTIVE, /* that process uses the connection */
	HANDOVER_ENDED,
};

struct connector {
	/*
	 * Opens the listener or the standard descriptors of `spec`. Each connection from there is
	 * passed to link_manager_accept_connection(), those on standard descriptors at once.
	 */
	struct error *(*listen)(struct connector *connector, const struct link_spec *spec);
	/* Also accepts the connections that later processes hand over for the link `link_id`. */
	struct error *(*listen_for_handover)(struct connector *connector, const struct id *link_id,
					     bool is_resumable);
	void (*stop_listening)(struct connector *connector);
	/*
	 * `spec` is LINK_CONNECT, whose text is copied, or LINK_VIA. `owner` is woken when an
	 * attempt may have progressed.
	 */
	struct dialer *(*create_dialer)(struct connector *connector, const struct link_spec *spec,
					struct task *owner);
	void (*fill_random)(struct connector *connector, void *buffer, size_t size);
	/* Closes the remaining connections. `exit_status` is as in struct transport. */
	void (*destroy)(struct connector *connector, int exit_status);

	/* Set by link_manager_create(). */
	struct link_manager *manager;
	struct task *owner; /* the connector wakes it when a field below changes */

	size_t open_count; /* connections, including those that are still flushing their output */
	enum handover_state handover_state;
};
