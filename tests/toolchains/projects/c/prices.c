#include "prices.h"

#include <math.h>

double with_tax(double price) { return round(price * 120) / 100; }
