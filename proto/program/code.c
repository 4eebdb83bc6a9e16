#include "code.h"

#define ROW(id, number, name, operands, outputs) [number] = {name, operands, outputs},
const opd_opcode_row opd_opcodes[OPD_OPCODE_END] = {OPD_OPCODES(ROW)};
