#!/bin/sh
set -eu
javac -d classes Shop.java
jar --create --file shop.jar --main-class Shop -C classes .
java -jar shop.jar
