/* Preloaded into mpiexec, this turns a bind to every interface into a bind to loopback.
 *
 * Neither Hydra nor Open MPI has a setting for that: whichever interface they are told to use,
 * they listen on all. Python never imports this library; loopback.py names it in LD_PRELOAD.
 *
 * DISTKIT_LOOPBACK says which binds it changes: "all", or those to one port. It is read at each
 * call, so a rank, which inherits the library, can turn it off for its script's own servers.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

typedef int (*bind_function)(int, const struct sockaddr *, socklen_t);

static int is_confined(int socket, in_port_t port) {
    const char *which = getenv("DISTKIT_LOOPBACK");
    int type = 0;
    socklen_t size = sizeof type;
    if (!which || getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) || type != SOCK_STREAM)
        return 0;
    return !strcmp(which, "all") || (port && atoi(which) == ntohs(port));
}

/* Clients are told 127.0.0.1, so a socket that takes both families gets that address. */
static struct in6_addr loopback_for(int socket) {
    const struct in6_addr mapped = {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 127, 0, 0, 1}}};
    int only_v6 = 0;
    socklen_t size = sizeof only_v6;
    getsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &only_v6, &size);
    return only_v6 ? in6addr_loopback : mapped;
}

/* It takes the symbol by a label, since the C libraries differ in how they declare `bind`. */
int bind_to_loopback(int, const struct sockaddr *, socklen_t) __asm__("bind");

int bind_to_loopback(int socket, const struct sockaddr *address, socklen_t size) {
    bind_function next = (bind_function)dlsym(RTLD_NEXT, "bind");
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    if (address && size >= sizeof v4 && address->sa_family == AF_INET) {
        memcpy(&v4, address, sizeof v4);
        if (v4.sin_addr.s_addr == htonl(INADDR_ANY) && is_confined(socket, v4.sin_port)) {
            v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
            return next(socket, (struct sockaddr *)&v4, sizeof v4);
        }
    } else if (address && size >= sizeof v6 && address->sa_family == AF_INET6) {
        memcpy(&v6, address, sizeof v6);
        if (IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr) && is_confined(socket, v6.sin6_port)) {
            v6.sin6_addr = loopback_for(socket);
            return next(socket, (struct sockaddr *)&v6, sizeof v6);
        }
    }
    return next(socket, address, size);
}
