#include "kernels/elementwise/boost_math.hpp"

// A failed assertion would end the user's process.
#define BOOST_DISABLE_ASSERTS

#include <algorithm>
#include <boost/math/special_functions/bessel.hpp>
#include <boost/math/special_functions/beta.hpp>
#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <boost/math/special_functions/log1p.hpp>
#include <boost/math/special_functions/trigamma.hpp>

namespace tapeflow::kernels::boost_math {
namespace {

namespace math = boost::math;
namespace policies = boost::math::policies;

// An error gives NaN or an infinity. Boost's default of computing in long double would make the incomplete gamma
// and beta functions eight times slower.
using Policy =
    policies::policy<policies::domain_error<policies::ignore_error>, policies::pole_error<policies::ignore_error>,
                     policies::overflow_error<policies::ignore_error>,
                     policies::evaluation_error<policies::ignore_error>,
                     policies::rounding_error<policies::ignore_error>, policies::promote_double<false>>;

}  // namespace

double erf_inv(double x) { return math::erf_inv(x, Policy()); }
double erfc_inv(double x) { return math::erfc_inv(x, Policy()); }

double bessel_i(int order, double x) { return math::cyl_bessel_i(order, x, Policy()); }
double bessel_k(int order, double x) { return math::cyl_bessel_k(order, x, Policy()); }

double gamma_p(double a, double x) { return math::gamma_p(a, x, Policy()); }
double gamma_q(double a, double x) { return math::gamma_q(a, x, Policy()); }

double ibeta(double a, double b, double x) {
  // Boost 1.74 gives 0 or NaN where a product of tiny shapes leaves the range of its type.
  if (std::min(a, b) < 1e-100) return static_cast<double>(math::ibeta(static_cast<long double>(a), b, x, Policy()));
  return math::ibeta(a, b, x, Policy());
}

long double digamma(long double x) { return math::digamma(x, Policy()); }
long double trigamma(long double x) { return math::trigamma(x, Policy()); }
long double log1pmx(long double x) { return math::log1pmx(x, Policy()); }

}  // namespace tapeflow::kernels::boost_math
