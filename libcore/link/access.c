#include "link/access.h"

#include <inttypes.h>

#include "base/memory.h"
#include "pipe/attempt.h"

struct open_request {
	struct lru_entry lru;
	struct pipe_key key;
	size_t stream_count; /* two attempts of one pipe may be open */
	char name[];
};

void access_init(struct access_control *access, const struct handshake *handshake)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct open_request, key),
						  .destroy_item = free };

	*access = (struct access_control){ .handshake = handshake };
	lru_map_init(&access->requests, &type);
}

void access_clear(struct access_control *access)
{
	lru_map_clear(&access->requests);
}

/* Whether the peer may name only its own node. Only a principal with that right is a relay. */
static bool is_peer_bound(const struct access_control *access)
{
	return access->handshake->principal && access->handshake->peer.role != ROLE_RELAY;
}

void access_bind_origin(const struct access_control *access, struct pipe_info *info)
{
	if (is_peer_bound(access))
		info->origin = access->handshake->peer.node;
}

void access_bind_subscriber(const struct access_control *access, struct response *response)
{
	if (is_peer_bound(access))
		response->subscriber = id_is_nil(&response->subscriber.id)
					       ? (struct node){ .name = "" }
					       : access->handshake->peer.node;
}

static bool is_reply_name(const char *name, const struct open_request *request, const char *suffix)
{
	char *expected = pipe_info_format_reply_name(
		&(struct pipe_info){ .uuid = request->key.uuid, .name = request->name }, suffix);
	bool is_equal = strcmp(name, expected) == 0;

	free(expected);
	return is_equal;
}

static bool is_requested_reply(const struct access_control *access, const struct pipe_info *info)
{
	struct pipe_key key = { .origin_id = info->destination_id };

	if (info->kind != PIPE_BYTES || info->is_duplex || info->accepts_replies ||
	    pipe_info_is_directory(info) ||
	    attribute_list_get_manifest_reference(&info->attributes,
						  &(struct manifest_reference){}) ||
	    !attribute_list_get_request_uuid(&info->attributes, &key.uuid))
		return false;
	const struct open_request *request = lru_map_find(&access->requests, &key);

	return request && (is_reply_name(info->name, request, "stdout") ||
			   is_reply_name(info->name, request, "stderr"));
}

static bool can_send(const struct access_control *access, const struct pipe_info *info)
{
	const struct handshake *handshake = access->handshake;

	if (!principal_is_restricted(handshake->principal))
		return true;
	/* A relay filters the names in a manifest or in announcements, and rejects any other. */
	if (pipe_info_is_internal(info))
		return handshake->config->role == ROLE_RELAY;
	if (pipe_info_is_addressed(info))
		return is_requested_reply(access, info);
	return principal_has_right(handshake->principal, RIGHT_SEND, info->name);
}

bool access_can_receive(const struct access_control *access, const struct pipe_info *info)
{
	const struct handshake *handshake = access->handshake;

	if (!principal_is_restricted(handshake->principal))
		return true;
	if (pipe_info_is_internal(info))
		return pipe_info_is_manifest(info);
	if (pipe_info_is_reply(info))
		return id_is_equal(&info->destination_id, &handshake->peer.node.id);
	return principal_has_right(handshake->principal, RIGHT_RECEIVE, info->name);
}

bool access_admit_pipe(struct access_control *access, enum pipe_right right, struct pipe *pipe)
{
	const struct link_config *config = access->handshake->config;
	const struct principal *principal = access->handshake->principal;
	const struct pipe_info *info = pipe->info;

	if (right == RIGHT_SEND ? can_send(access, info) : access_can_receive(access, info))
		return true;
	struct error *error =
		right == RIGHT_SEND && pipe_info_is_addressed(info)
			? error_create(ERROR_REFUSED,
				       "node %s has no right to send %s, which is not a reply to a "
				       "pipe that it is receiving",
				       principal->name, info->name)
			: principal_create_denial(principal, right, info->name);

	/* The origin of an outgoing pipe reports its failure. */
	if (right == RIGHT_SEND || config->role == ROLE_RELAY)
		log_error(config->log, "%s: %s", config->label, error->message);
	access->denied_count++;
	access->last_denied_right = right;
	pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_FAILED,
						     .status = STATUS_DENIED,
						     .reason = error->message });
	pipe_detach_consumer(pipe);
	free(error);
	return false;
}

bool access_is_addressee(const struct access_control *access, const struct pipe_info *info)
{
	const struct hello *peer = &access->handshake->peer;

	return id_is_equal(&info->destination_id, &peer->node.id) ||
	       (id_is_equal(&info->destination_id, &peer->claimed_id) && !pipe_info_is_reply(info));
}

/* A subscriber replies to the whole pipe, and not to one of its attempts. */
static struct pipe_key get_request_key(const struct pipe_info *info)
{
	struct attempt_reference reference;

	return (struct pipe_key){ attempt_get_reference(info, &reference) ? reference.pipe_uuid
									  : info->uuid,
				  info->origin.id };
}

void access_open_pipe(struct access_control *access, struct pipe_info *info)
{
	const struct hello *peer = &access->handshake->peer;

	if (!is_peer_bound(access))
		return;
	if (id_is_equal(&info->destination_id, &peer->node.id))
		info->destination_id = peer->claimed_id;
	if (!info->accepts_replies)
		return;
	struct pipe_key key = get_request_key(info);
	struct open_request *request = lru_map_find(&access->requests, &key);

	if (!request) {
		size_t name_size = strlen(info->name) + 1;

		request = memory_allocate_zeroed(1, sizeof(*request) + name_size);
		request->key = key;
		memcpy(request->name, info->name, name_size);
		lru_map_insert(&access->requests, &request->lru);
	}
	request->stream_count++;
}

void access_close_pipe(struct access_control *access, const struct pipe_info *info)
{
	if (!info->accepts_replies)
		return;
	struct pipe_key key = get_request_key(info);
	struct open_request *request = lru_map_find(&access->requests, &key);

	if (request && --request->stream_count == 0)
		lru_map_evict(&request->lru);
}

void access_filter_start_list(const struct access_control *access, struct slice *start_list)
{
	const struct hello *peer = &access->handshake->peer;
	struct start_list list;
	struct start_entry entry = {};
	bool is_listed = false;

	if (!is_peer_bound(access) || !start_list_decode(start_list, &list))
		return;
	while (!is_listed && start_list_pop_entry(&list, &entry))
		is_listed = id_is_equal(&entry.subscriber_id, &peer->node.id);
	entry.subscriber_id = peer->claimed_id;
	slice_release(start_list);
	*start_list = start_list_encode(list.first_message_index, &entry, is_listed);
}

struct error *access_summarize_denials(const struct access_control *access)
{
	if (access->denied_count == 0)
		return nullptr;
	char *pipes = text_format("%" PRIu64 " of the link's pipes", access->denied_count);
	struct error *error = principal_create_denial(access->handshake->principal,
						      access->last_denied_right, pipes);

	free(pipes);
	return error;
}
