#include "backlog.h"

opd_backlogs opd_backlog;
