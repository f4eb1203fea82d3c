# From the top of the checkout: docker build -f tools/packaging/Dockerfile -t cordon .
FROM debian:12 AS build
WORKDIR /src
COPY tools/packages.txt tools/install-packages tools/
RUN tools/install-packages build package
COPY . .
RUN cmake -S . -B /build -G Ninja -DCORDON_TESTS=OFF && cmake --build /build && cd /build && cpack -G DEB

FROM debian:12-slim
# Actions use this image's Python, so name here what they import.
ARG PACKAGES="python3-numpy python3-pandas python3-requests"
RUN --mount=from=build,source=/build,target=/build \
    apt-get update && \
    apt-get install -y --no-install-recommends /build/cordon_*.deb netbase $PACKAGES && \
    rm -rf /var/lib/apt/lists && \
    useradd --uid 10001 --gid cordon cordon && \
    install -d -o cordon -g cordon /run/cordon /var/log/cordon /var/cache/cordon
USER 10001
ENTRYPOINT ["cordon"]
CMD ["serve", "--config", "/etc/cordon/cordon.toml"]
