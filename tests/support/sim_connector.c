#include "support/sim_connector.h"

#include "base/memory.h"

struct sim_dialer {
	struct dialer dialer;
	struct sim_connector *connector;
};

static struct sim_connector *get_connector(struct connector *connector)
{
	return CONTAINER_OF(connector, struct sim_connector, connector);
}

static struct connection *connect_peer(struct dialer *dialer, struct id resume_id,
				       struct error **error)
{
	struct sim_connector *connector =
		CONTAINER_OF(dialer, struct sim_dialer, dialer)->connector;

	return connector->connect(connector, dialer, resume_id, error);
}

static void destroy_dialer(struct dialer *dialer)
{
	free((char *)dialer->label);
	free(dialer);
}

static struct dialer *create_dialer(struct connector *connector, const struct link_spec *spec,
				    struct task *)
{
	struct sim_dialer *dialer = NEW(struct sim_dialer);

	*dialer = (struct sim_dialer){ { text_copy(spec->text), connect_peer, nullptr,
					 .destroy = destroy_dialer },
				       get_connector(connector) };
	dialer->dialer.diagnose_login_failure = dialer->connector->diagnose_login_failure;
	dialer->connector->dialer_count++;
	return &dialer->dialer;
}

static struct error *start_listening(struct connector *connector, const struct link_spec *)
{
	get_connector(connector)->is_listening = true;
	return nullptr;
}

static void stop_listening(struct connector *connector)
{
	get_connector(connector)->is_listening = false;
}

static void fill_random(struct connector *connector, void *buffer, size_t size)
{
	random_fill_bytes(get_connector(connector)->random, buffer, size);
}

static void destroy_connector(struct connector *connector, int)
{
	connector->manager = nullptr;
}

struct connector *sim_connector_reset(struct sim_connector *connector)
{
	connector->connector = (struct connector){ .listen = start_listening,
						   .stop_listening = stop_listening,
						   .create_dialer = create_dialer,
						   .fill_random = fill_random,
						   .destroy = destroy_connector };
	return &connector->connector;
}

void sim_connector_accept(struct sim_connector *connector, struct connection *connection,
			  enum connection_origin origin)
{
	link_manager_accept_connection(
		connector->connector.manager,
		&(struct incoming_connection){ connection, origin, .label = "peer" });
}
