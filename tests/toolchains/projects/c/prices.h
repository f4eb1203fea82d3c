#pragma once

double with_tax(double price);
