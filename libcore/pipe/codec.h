/*
 * The wire format of `pipe_info`, responses and exit statuses, shared by links and groups. A
 * decoder latches its failure in the reader.
 */
#pragma once

#include "base/reader.h"
#include "base/writer.h"
#include "pipe/info.h"

/* Storage for the strings and attributes of a decoded struct. */
struct codec_strings {
	char name[MAX_NAME_LENGTH + 1];
	char node_name[MAX_NAME_LENGTH + 1];
	char reason[MAX_REASON_LENGTH + 1];
	uint8_t attributes[ATTRIBUTE_LIST_MAX_SIZE];
};

void codec_encode_info(struct writer *writer, const struct pipe_info *info);

/* Names may contain any byte but NUL: code that acts on one must call name_validate(). */
enum decode_result codec_decode_info(struct reader *reader, struct pipe_info *info,
				     struct codec_strings *strings);

/* The same without `info->attributes`, for a record that has other fields before that list. */
void codec_encode_base_info(struct writer *writer, const struct pipe_info *info);
void codec_decode_base_info(struct reader *reader, struct pipe_info *info,
			    struct codec_strings *strings);

void codec_encode_response(struct writer *writer, const struct response *response);

/* The keys of a kept report point into the input of `reader`. */
enum decode_result codec_decode_response(struct reader *reader, struct response *response,
					 struct codec_strings *strings);

/* `status` is an exit status, or STATUS_NONE. */
void codec_encode_status(struct writer *writer, int status);
int codec_decode_status(struct reader *reader);

enum wait_reason codec_decode_wait_reason(struct reader *reader);

/* The id and name of a node. The decoded name points into `strings`. */
void codec_encode_node(struct writer *writer, const struct node *node);
struct node codec_decode_node(struct reader *reader, struct codec_strings *strings);

void codec_encode_prefix(struct writer *writer, const struct prefix *prefix);
struct prefix codec_decode_prefix(struct reader *reader);
