/*
 * One link of a fan-out, with a switch of its own: the owner chooses the link for each pipe that it
 * sends, and gets each pipe that arrives. A link through ssh also has a control pipe each way.
 */
#pragma once

#include "fanout/control.h"
#include "link/link.h"
#include "session/engine_context.h"

struct fanout_peer {
	/* Set before fanout_peer_open(). It becomes the consumer of `pipe`, as in struct port. */
	void (*accept_pipe)(struct fanout_peer *peer, struct pipe *pipe);

	struct link *link; /* nullptr unless it is open */
	struct port port;  /* for the pipes that are sent on the link */

	/* Private. */
	struct engine_context *engine;
	struct task *owner;
	struct limits limits;
	struct pipe_switch pipe_switch;
	char *label;
	struct pipe *control_output;
	struct pipe *control_input;
	struct slice undecoded; /* popped from `control_input` */
};

/* Starts a link on `connection`, which it takes over. Its initiator sends the input. */
void fanout_peer_open(struct fanout_peer *peer, struct engine_context *engine,
		      struct connection *connection, const char *label, struct task *owner);

/* Fails the pipes that the link still carries. It has no effect on a peer that is not open. */
void fanout_peer_close(struct fanout_peer *peer);

/* Lets the other end be silent for any time from now on. */
void fanout_peer_disable_timeout(struct fanout_peer *peer);

/* Returns the `info` of a pipe with `name` from this node. */
struct pipe_info fanout_peer_describe_pipe(struct engine_context *engine, const char *name);

/* Opens the outgoing control pipe. The link of a responder must be up. */
void fanout_peer_open_control(struct fanout_peer *peer, const char *name);

/* It has no effect unless the outgoing control pipe is open. */
void fanout_peer_send_message(struct fanout_peer *peer, const struct control_message *message);

/* Ends the outgoing control pipe, or aborts it unless `reason` is nullptr. The link then drains. */
void fanout_peer_end_control(struct fanout_peer *peer, const char *reason);

/* For `accept_pipe`: takes `pipe` as the incoming control pipe, or rejects it if there is one. */
void fanout_peer_attach_control(struct fanout_peer *peer, struct pipe *pipe);

enum control_event {
	CONTROL_EVENT_NONE,
	CONTROL_EVENT_MESSAGE,
	CONTROL_EVENT_END, /* it occurs once; `message->reason` is "" unless the pipe was aborted */
};

/* Reads from the incoming control pipe. A malformed message fails the link. */
[[nodiscard]] enum control_event fanout_peer_receive(struct fanout_peer *peer,
						     struct control_message *message);

/* Sends the result of the drained `pipe`, which is a success if it has ended, and detaches. */
void fanout_peer_finish_pipe(const struct engine_context *engine, struct pipe *pipe);
