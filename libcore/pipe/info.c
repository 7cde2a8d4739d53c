#include "pipe/info.h"

static const char *find_name_violation(const char *name)
{
	if (name[0] == '\0')
		return "a name cannot be empty";
	if (strlen(name) > MAX_NAME_LENGTH)
		return "a name has at most 255 bytes";
	if (strchr(name, '/'))
		return "a name cannot contain a /";
	if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
		return "a name cannot be . or ..";
	return nullptr;
}

struct error *name_validate(const char *name)
{
	const char *violation = find_name_violation(name);

	return violation ? error_create(ERROR_INVALID, "%s", violation) : nullptr;
}

bool name_is_valid(const char *name)
{
	return !find_name_violation(name);
}

bool pipe_info_is_reply(const struct pipe_info *info)
{
	return pipe_info_is_addressed(info) && !id_parse(info->name, &(struct id){});
}

/* A name that is truncated to fit could be another pipe's too. */
char *pipe_info_format_reply_name(const struct pipe_info *request, const char *suffix)
{
	bool is_too_long = strlen(request->name) + strlen(".") + strlen(suffix) > MAX_NAME_LENGTH;

	return text_format("%s.%s", is_too_long ? id_format(&request->uuid).text : request->name,
			   suffix);
}

bool pipe_info_is_reply_to(const struct pipe_info *reply, const struct pipe_info *request)
{
	struct id uuid;

	return request->accepts_replies &&
	       id_is_equal(&reply->destination_id, &request->origin.id) &&
	       (!attribute_list_get_request_uuid(&reply->attributes, &uuid) ||
		id_is_equal(&uuid, &request->uuid));
}

const char *pipe_kind_to_string(enum pipe_kind kind)
{
	static const char *const names[] = {
		[PIPE_BYTES] = "bytes",
		[PIPE_LINES] = "lines",
		[PIPE_NULL] = "null",
		[PIPE_FRAMED] = "framed",
	};

	return names[kind];
}

const char *response_kind_to_string(enum response_kind kind)
{
	static const char *const names[] = {
		[RESPONSE_JOIN] = "join",
		[RESPONSE_DECLINE] = "decline",
		[RESPONSE_ALL_QUERIED] = "all-asked",
		[RESPONSE_COMPLETE] = "complete",
		[RESPONSE_FAILED] = "failed",
		[RESPONSE_SENT] = "sent",
		[RESPONSE_CONFIRM] = "confirm",
		[RESPONSE_KEPT] = "kept",
		[RESPONSE_REPLACED] = "replaced",
		[RESPONSE_PRESENCE] = "presence",
	};

	return names[kind];
}

const char *presence_state_to_string(enum presence_state state)
{
	static const char *const names[] = {
		[PRESENCE_RESPONDING] = "responding",
		[PRESENCE_REPEATING] = "repeating",
		[PRESENCE_SILENT] = "silent",
	};

	return names[state];
}

const char *confirmation_state_to_string(enum confirmation_state state)
{
	static const char *const names[] = {
		[CONFIRMATION_RUNNING] = "running",
		[CONFIRMATION_SETTLED] = "settled",
		[CONFIRMATION_COMPLETE] = "complete",
		[CONFIRMATION_FAILED] = "failed",
	};

	return names[state];
}
