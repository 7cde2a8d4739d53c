#include "dump/pipe_printer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/text.h"

static void print_file_metadata(struct printer *printer, const struct file_metadata *metadata)
{
	char mode[sizeof("0777")], date[sizeof("-2147483648-12-31T23:59:59")];
	struct tm utc;

	snprintf(mode, sizeof(mode), "%04o", metadata->permissions & ACCESSPERMS);
	printer_add_text(printer, "mode", mode);
	if (!gmtime_r(&metadata->modification_time.tv_sec, &utc) ||
	    strftime(date, sizeof(date), "%FT%T", &utc) == 0)
		return;
	char *time = text_format("%s.%09ldZ", date, metadata->modification_time.tv_nsec);

	printer_add_text(printer, "mtime", time);
	free(time);
}

static void print_manifest_reference(struct printer *printer, const struct pipe_info *info)
{
	struct manifest_reference reference;
	char id[sizeof("0123456789abcdef")];

	if (!attribute_list_get_manifest_reference(&info->attributes, &reference))
		return;
	snprintf(id, sizeof(id), "%016" PRIx64, reference.id);
	printer_add_text(printer, "manifest", id);
	if (!pipe_info_is_manifest(info))
		printer_add_number(printer, "index", reference.index);
	printer_add_number(printer, "pipe_count", reference.pipe_count);
}

static void print_attempt_reference(struct printer *printer, const struct pipe_info *info)
{
	struct attempt_reference reference;

	if (!attribute_list_get_attempt_reference(&info->attributes, &reference))
		return;
	printer_add_number(printer, "attempt", reference.number);
	printer_add_id(printer, "pipe_uuid", &reference.pipe_uuid);
	printer_add_flag(printer, "continuation", reference.is_continuation);
}

/* Prints the types as a list, such as "9,200". */
static void print_unknown_attributes(struct printer *printer, const struct attribute_list *list)
{
	char types[ATTRIBUTE_LIST_MAX_SIZE / 2 * sizeof(",255")] = "";
	struct attribute attribute;
	size_t length = 0;

	for (size_t offset = 0; attribute_list_get_next(list, &offset, &attribute);)
		if (!attribute_is_known(&attribute))
			length += (size_t)snprintf(types + length, sizeof(types) - length, "%s%u",
						   length > 0 ? "," : "", attribute.type);
	printer_add_text(printer, "unknown_attributes", types);
}

void pipe_printer_print_info(struct printer *printer, const struct pipe_info *info)
{
	struct file_metadata metadata;
	struct id request_uuid;

	printer_add_text(printer, "kind", pipe_kind_to_string(info->kind));
	printer_add_id(printer, "uuid", &info->uuid);
	printer_add_text(printer, "origin", info->origin.name);
	printer_add_id(printer, "addressee", &info->destination_id);
	if (attribute_list_get_request_uuid(&info->attributes, &request_uuid))
		printer_add_id(printer, "request", &request_uuid);
	if (info->size != SIZE_UNKNOWN)
		printer_add_number(printer, "size", info->size);
	printer_add_number(printer, "expect", info->expected_count);
	printer_add_nonzero(printer, "compress", info->compression_level);
	printer_add_flag(printer, "directory", pipe_info_is_directory(info));
	printer_add_flag(printer, "best_effort", info->is_best_effort);
	printer_add_flag(printer, "duplex", info->is_duplex);
	printer_add_flag(printer, "replies", info->accepts_replies);
	if (attribute_list_get_file_metadata(&info->attributes, &metadata))
		print_file_metadata(printer, &metadata);
	print_manifest_reference(printer, info);
	print_attempt_reference(printer, info);
	printer_add_flag(printer, "seekable", pipe_info_is_seekable(info));
	print_unknown_attributes(printer, &info->attributes);
}

static void print_confirmation(struct printer *printer, const struct confirmation *confirmation)
{
	printer_add_text(printer, "state", confirmation_state_to_string(confirmation->state));
	printer_add_number(printer, "durable", confirmation->durable_count);
	if (confirmation->irrevocable_count > confirmation->durable_count)
		printer_add_number(printer, "irrevocable", confirmation->irrevocable_count);
}

void pipe_printer_print_response(struct printer *printer, const struct response *response)
{
	printer_add_text(printer, "answer", response_kind_to_string(response->kind));
	printer_add_text(printer, "node", response->subscriber.name);
	if (response->kind == RESPONSE_KEPT && !response_is_join(response)) {
		printer_add_number(printer, "kept", response->kept.kept_size);
		printer_add_number(printer, "hashed", response->kept.prefix.size);
		printer_add_nonzero(printer, "keys", response->kept.key_count);
	}
	if (response->kind == RESPONSE_PRESENCE) {
		printer_add_text(printer, "state",
				 presence_state_to_string(response->presence.state));
		printer_add_duration(printer, "age", response->presence.age_ns);
	}
	if (response->kind >= RESPONSE_COMPLETE && response->kind <= RESPONSE_CONFIRM)
		printer_add_number(printer, "bytes", response->byte_count);
	if (response->kind == RESPONSE_CONFIRM)
		print_confirmation(printer, &response->confirmation);
	printer_add_exit_status(printer, response->status);
	printer_add_text(printer, "reason", response->reason);
}
