#include "cli/dht_setup.h"

#include "base/memory.h"
#include "transport/dht.h"
#include "transport/local_addresses.h"

constexpr uint64_t INTERFACE_POLL_INTERVAL_NS = 30 * SECOND;

struct dht_service {
	struct task task;
	struct router *router;
	struct discovery discovery;
	struct dht_port *dht;
	struct address *bootstrap_addresses;
	struct address_list *listen_addresses;
	size_t listener_count;
};

struct error *dht_setup_check_options(const struct program *program)
{
	const struct options *options = &program->options;

	if (options->bootstrap_addresses.count > 0 && !options->dht_port)
		return USAGE_ERROR("--bootstrap requires --dht PORT");
	return options->dht_port ? program_require_key(program, "the --dht port") : nullptr;
}

static void publish_addresses(struct task *task)
{
	struct dht_service *service = CONTAINER_OF(task, struct dht_service, task);
	struct relay_addresses relay_addresses = {};

	for (size_t i = 0; i < service->listener_count; i++)
		for (size_t j = 0; j < service->listen_addresses[i].count; j++)
			local_addresses_add_listener(&relay_addresses,
						     &service->listen_addresses[i].items[j]);
	discovery_set_addresses(&service->discovery, relay_addresses.addresses,
				relay_addresses.address_count);
	task_wake_at(task, task_get_time(task) + INTERFACE_POLL_INTERVAL_NS);
}

static void parse_addresses(struct dht_service *service, const struct options *options)
{
	service->bootstrap_addresses =
		memory_allocate_zeroed(options->bootstrap_addresses.count, sizeof(struct address));
	for (size_t i = 0; i < options->bootstrap_addresses.count; i++)
		service->bootstrap_addresses[i] =
			address_from_text(options->bootstrap_addresses.strings[i]);
	service->listen_addresses =
		memory_allocate_zeroed(options->link_count, sizeof(struct address_list));
	for (size_t i = 0; i < options->link_count; i++)
		if (options->links[i].kind == LINK_LISTEN) {
			struct address address = address_from_text(options->links[i].text);

			free(address_resolve(
				&address, &service->listen_addresses[service->listener_count++]));
		}
}

struct dht_service *dht_service_open(struct program *program, struct router *router,
				     struct discovery_ops *discovery_ops)
{
	struct dht_service *service = NEW(struct dht_service);
	struct runtime *runtime = &program->runtime;
	/* Without --key, an all-zero key only separates the records from other applications'. */
	static const struct key zero_key;
	const struct key *key = program_get_key(program) ? program_get_key(program) : &zero_key;
	struct error *error;

	service->router = router;
	parse_addresses(service, &program->options);
	service->dht = dht_open(
		&runtime->loop,
		&(struct dht_config){ .port = (uint16_t)program->options.dht_port,
				      .key = *key,
				      .bootstraps = service->bootstrap_addresses,
				      .bootstrap_count = program->options.bootstrap_addresses.count,
				      .cache = &service->discovery.dht_cache },
		&error);
	if (!service->dht) {
		transfer_table_report_error(&runtime->engine.transfers, "--dht: %s",
					    error->message);
		free(error);
		dht_service_close(service);
		return nullptr;
	}
	discovery_init(&service->discovery,
		       &(struct dht_cache_config){ .port = service->dht,
						   .log = runtime->engine.log,
						   .key = *key,
						   .local_id = runtime->engine.node.id,
						   .instance_id = id_generate_random() },
		       discovery_ops, &router->discovery_task);
	router->discovery = &service->discovery;
	task_init(&service->task, &runtime->loop.scheduler, publish_addresses);
	task_wake(&service->task);
	return service;
}

void dht_service_close(struct dht_service *service)
{
	if (!service)
		return;
	if (service->dht) {
		service->router->discovery = nullptr;
		task_cancel(&service->task);
		discovery_clear(&service->discovery);
		dht_close(service->dht);
	}
	for (size_t i = 0; i < service->listener_count; i++)
		free(service->listen_addresses[i].items);
	free(service->listen_addresses);
	free(service->bootstrap_addresses);
	free(service);
}
