/* tcp_tune.h: the options that both ends give a TCP connection. */
#ifndef OPD_TCP_TUNE_H
#define OPD_TCP_TUNE_H

/* Has a socket send at once, and find out in about a minute that an idle peer is gone. */
void opd_tcp_tune(int socket);

#endif
