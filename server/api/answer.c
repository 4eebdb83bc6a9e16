#include "answer.h"

static opd_value *room_for(opd_answer *a, size_t count) {
  opd_value *room = opd_arena_alloc(a->arena, count, sizeof *room);
  a->failed |= !room;
  return room;
}

opd_value opd_answer_record(opd_answer *a, const opd_member *members, size_t count) {
  opd_value *pairs = room_for(a, 2 * count);
  if (!pairs) return opd_value_none();
  for (size_t i = 0; i < count; i++) {
    pairs[2 * i] = opd_value_string(members[i].name);
    pairs[2 * i + 1] = members[i].value;
  }
  return opd_value_map(pairs, count);
}

/* A list is full when its length is a power of two. */
void opd_answer_append(opd_answer *a, opd_value *list, opd_value item) {
  size_t len = list->list.len;
  if ((len & (len - 1)) == 0) {
    opd_value *grown = room_for(a, len ? 2 * len : 1);
    if (!grown) return;
    if (len) memcpy(grown, list->list.at, len * sizeof *grown);
    list->list.at = grown;
  }
  list->list.at[list->list.len++] = item;
}

opd_value opd_answer_text(opd_answer *a, const char *text) {
  const char *copy = opd_arena_string(a->arena, text, strlen(text));
  a->failed |= !copy;
  return opd_value_string(copy ? copy : "");
}

opd_value opd_answer_keys(opd_answer *a, opd_keyset keys) {
  opd_key members[OPD_SLOT_COUNT];
  size_t count = opd_keyset_members(keys, members);
  opd_value names = OPD_EMPTY_LIST;
  for (size_t i = 0; i < count; i++)
    opd_answer_append(a, &names, opd_value_string(opd_key_name(members[i])));
  return names;
}

opd_value opd_answer_identity(opd_answer *a, const opd_identity *identity) {
  static const char *const kinds[] = {
      [OPD_BUILT_IN] = "built in", [OPD_A_LIBRARY] = "library", [OPD_A_CLIENT] = "client"};
  static const opd_process hidden;
  const opd_process *process = &identity->process;
  if (!opd_user_reaches(opd_owner_user(a->reader), process->user, OPD_RIGHT_WATCH))
    process = &hidden;
  return OPD_RECORD(a, {"kind", opd_value_string(kinds[identity->kind])},
                    {"client", opd_value_int(identity->client)},
                    {"pid", opd_value_int(process->pid)},
                    {"process", opd_value_string(process->name)});
}
