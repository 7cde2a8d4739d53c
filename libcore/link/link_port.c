#include "link/link_port.h"

#include "base/memory.h"
#include "link/send_stream.h"

bool link_port_can_send(const struct link_port *port)
{
	return !port->is_closed && (port->table->handshake->is_two_way ||
				    connection_is_write_only(port->table->sequencer->connection));
}

/* A sender has sinks only for replies, and for its connect: patterns. */
static bool has_possible_sink(const struct hello *peer, const struct pipe_info *info)
{
	return peer->role != ROLE_SENDER || pipe_info_is_addressed(info) ||
	       forwarding_matches_name(&peer->forwarding, info->name);
}

static bool can_accept_pipe(struct port *base, const struct pipe_info *info)
{
	const struct link_port *port = CONTAINER_OF(base, struct link_port, base);
	const struct stream_table *table = port->table;
	const struct link_config *config = table->config;
	const struct hello *peer = &table->handshake->peer;

	if (!link_port_can_send(port))
		return false;
	if (pipe_info_is_addressed(info) && table->handshake->is_two_way &&
	    peer->role != ROLE_RELAY)
		return access_is_addressee(&table->access, info);
	/* Another link may take the pipe. Otherwise accept_pipe() fails it with the cause. */
	if (!config->is_sole_link && config->role != ROLE_RELAY &&
	    !access_can_receive(&table->access, info))
		return false;
	return has_possible_sink(peer, info) || (info->is_duplex && config->is_sole_link);
}

static void accept_pipe(struct port *base, struct pipe *pipe)
{
	struct stream_table *table = CONTAINER_OF(base, struct link_port, base)->table;
	const struct handshake *handshake = table->handshake;
	bool is_peer_outdated = handshake->is_two_way && !handshake->peer.supports_manifests;

	if (!access_admit_pipe(&table->access, RIGHT_RECEIVE, pipe))
		return;
	if (pipe->info->is_duplex && !has_possible_sink(&handshake->peer, pipe->info))
		pipe_reject(pipe, "vpipe-mux on %s has no connect: operand for this name%s",
			    handshake->peer_name, is_peer_outdated ? " (it is version 0.1.0)" : "");
	else if (is_peer_outdated && pipe_info_is_directory(pipe->info))
		pipe_reject(pipe,
			    "vpipe 0.1.0 on %s cannot receive a directory (upgrade it, or send "
			    "NAME=exec:'tar c DIR')",
			    handshake->peer_name);
	else
		send_stream_create(table, pipe);
}

void link_port_init(struct link_port *port, struct stream_table *table)
{
	*port = (struct link_port){ { .can_accept = can_accept_pipe, .accept = accept_pipe },
				    .table = table };
}

static enum manifest_mode select_manifest_mode(const struct handshake *handshake)
{
	if (handshake->is_direct)
		return MANIFESTS_UNUSED;
	/* The writer of a one-way link cannot know that its reader is a relay, and sends none. */
	if (!handshake->is_two_way)
		return MANIFESTS_ORIGINATED;
	return handshake->peer.supports_manifests ? MANIFESTS_EXCHANGED : MANIFESTS_UNUSED;
}

void link_port_attach(struct link_port *port)
{
	const struct handshake *handshake = port->table->handshake;
	const struct link_config *config = port->table->config;
	bool has_dialed_relay = config->is_initiator && handshake->peer.role == ROLE_RELAY;

	port->base.principal = handshake->principal;
	port->base.manifest_mode = select_manifest_mode(handshake);
	port->base.relay_resume_timeout_ns = has_dialed_relay ? handshake->resume_timeout_ns : 0;
	if (!port->base.owner)
		switch_attach_port(config->pipe_switch, &port->base);
}
