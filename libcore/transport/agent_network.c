#include "transport/agent_network.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/memory.h"
#include "net/listener.h"
#include "transport/local_addresses.h"
#include "transport/os_connector.h"

/* Returns false unless the server's address in `ssh_connection` is one for other machines. */
static bool parse_server_address(const char *ssh_connection, struct socket_address *server)
{
	char host[INET6_ADDRSTRLEN];

	static_assert(sizeof(host) == 46, "the format has the length");
	if (!ssh_connection || sscanf(ssh_connection, "%*s %*s %45s", host) != 1)
		return false;
	if (inet_pton(AF_INET, host, &server->v4.sin_addr) == 1)
		server->any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, host, &server->v6.sin6_addr) == 1)
		server->any.sa_family = AF_INET6;
	return server->any.sa_family != AF_UNSPEC && !socket_address_is_local(server);
}

static void copy_distinct_addresses(struct agent_addresses *addresses,
				    const struct relay_addresses *found)
{
	for (size_t i = 0; i < found->address_count; i++) {
		const struct tcp_address *address = &found->addresses[i];

		if (i == 0 || memcmp(address->ip, found->addresses->ip, sizeof(address->ip)) != 0)
			addresses->items[addresses->count++] = *address;
	}
}

struct error *agent_listener_open(struct agent_listener *listener, const struct key *key,
				  const char *ssh_connection, struct task *owner,
				  struct agent_addresses *addresses)
{
	struct transport_context *context = listener->connections.context;
	struct socket_address server = {};
	bool has_server = parse_server_address(ssh_connection, &server);
	bool is_ipv6 = has_server && server.any.sa_family == AF_INET6;
	struct address wildcard = { .kind = ADDRESS_NUMERIC };
	struct relay_addresses found = {};
	struct error *error = nullptr;

	strlcpy(wildcard.host, is_ipv6 ? "::" : "0.0.0.0", sizeof(wildcard.host));
	listener->key = *key;
	listener->connections.key = &listener->key;
	listener->listener = listener_open(&wildcard, &context->listen_prefetch, SOCK_STREAM, owner,
					   context->cleanup_process, context->engine->log, &error);
	if (error)
		return error;
	struct socket_address bound = listener_get_address(listener->listener);

	if (has_server) {
		*(is_ipv6 ? &server.v6.sin6_port : &server.v4.sin_port) =
			htons(socket_address_get_port(&bound));
		local_addresses_add_listener(&found, &server);
	}
	local_addresses_add_listener(&found, &bound);
	copy_distinct_addresses(addresses, &found);
	return nullptr;
}

struct connection *agent_listener_accept(struct agent_listener *listener)
{
	struct socket_address peer;
	int fd = listener_accept(listener->listener, &peer);

	if (fd < 0)
		return nullptr;
	return connection_io_open(&listener->connections,
				  &(struct connection_io_config){ CHANNEL_SOCKET, fd, fd,
								  .mode = CONNECTION_RESPONDER });
}

void agent_listener_close(struct agent_listener *listener)
{
	listener_close(listener->listener);
	connection_io_set_clear(&listener->connections);
	explicit_bzero(&listener->key, sizeof(listener->key));
}

/* Each host's listener has its own key, and a connector has one key. */
struct agent_dialer {
	struct dialer base;
	struct key key;
	struct connector *connector;
	struct dialer *inner;
};

static struct connection *connect_to_agent(struct dialer *base, struct id resume_id,
					   struct error **error)
{
	struct dialer *inner = CONTAINER_OF(base, struct agent_dialer, base)->inner;

	return inner->connect(inner, resume_id, error);
}

static void destroy_dialer(struct dialer *base)
{
	struct agent_dialer *dialer = CONTAINER_OF(base, struct agent_dialer, base);

	dialer->inner->destroy(dialer->inner);
	dialer->connector->destroy(dialer->connector, EXIT_SUCCESS);
	explicit_bzero(dialer, sizeof(*dialer));
	free(dialer);
}

struct dialer *agent_dialer_create(struct transport_context *context,
				   const struct tcp_address *address, const struct key *key,
				   struct task *owner)
{
	struct agent_dialer *dialer = NEW(struct agent_dialer);
	char *text = tcp_address_format(address);

	dialer->key = *key;
	dialer->connector = os_connector_create(context, &dialer->key, false);
	dialer->inner = dialer->connector->create_dialer(
		dialer->connector, &(struct link_spec){ LINK_CONNECT, text }, owner);
	dialer->base = (struct dialer){ dialer->inner->label, connect_to_agent,
					.destroy = destroy_dialer };
	free(text);
	return &dialer->base;
}
