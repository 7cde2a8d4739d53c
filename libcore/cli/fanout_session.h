/* One login of vpipe-fanout: from the start of ssh to the result of the command on that host. */
#pragma once

#include "cli/fanout_input.h"
#include "os/line_merger.h"
#include "transport/ssh_process.h"

/* Those of ssh, and a duplicate of its stdin for the link to the agent. */
constexpr size_t FANOUT_SESSION_FD_COUNT = SSH_PROCESS_FD_COUNT + 1;

/* What all sessions share. */
struct fanout_session_context {
	const struct child_spawner *spawner;
	struct line_merger *merger;
	struct fanout_input *input; /* nullptr with -n */
	char **ssh_arguments;       /* a session sets the one at `host_index` */
	size_t host_index;
	uint64_t timeout_ns;
};

/* In the order of the transitions. Any state may be skipped. */
enum fanout_session_state : uint8_t {
	SESSION_LOGGING_IN,
	SESSION_RUNNING,
	SESSION_FINISHED, /* the result is final, and follows the command's output */
	SESSION_CLOSED,   /* the same, and ssh is no longer needed */
};

struct fanout_session_status {
	enum fanout_session_state state;
	bool is_logged_in; /* so the input has accounted for the host */
	bool has_agent;
	bool is_handshake_dropped; /* the login failed in a way that a retry may avoid */
	uint64_t input_bytes;
	int exit_status; /* of the command, or STATUS_NONE */
	const struct error *error;
};

/* Starts ssh. The session runs in the task `owner`. `host` must outlive it. */
struct fanout_session *fanout_session_create(struct fanout_session_context *context, char *host,
					     struct task *owner);

/* Makes what progress it can. */
void fanout_session_update(struct fanout_session *session);

struct fanout_session_status fanout_session_get_status(const struct fanout_session *session);

/* Before SESSION_CLOSED, this ends the connection, and so the command. nullptr is ignored. */
void fanout_session_destroy(struct fanout_session *session);
