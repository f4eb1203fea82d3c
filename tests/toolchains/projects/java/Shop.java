import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Files;

public class Shop {
  public static void main(String[] arguments) throws Exception {
    var price = Files.writeString(Files.createTempFile("price", ".txt"), "42");
    var server = HttpServer.create(new InetSocketAddress("localhost", 0), 0);
    server.createContext("/", exchange -> {
      exchange.sendResponseHeaders(200, 0);
      Files.copy(price, exchange.getResponseBody());
      exchange.close();
    });
    server.start();
    var url = URI.create("http://localhost:" + server.getAddress().getPort()).toURL();
    System.out.println(new String(url.openStream().readAllBytes()));
    server.stop(0);
    Files.delete(price);
    System.out.println(new ProcessBuilder("true").start().waitFor());
  }
}
